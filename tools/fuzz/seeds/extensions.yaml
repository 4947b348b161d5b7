apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: fuzz-widgets.fuzz.example.com, annotations: {kubette.dev/create-only: "true"}}
spec:
  group: fuzz.example.com
  scope: Namespaced
  names: {plural: fuzz-widgets, singular: widget, kind: Widget, shortNames: [wg], categories: [toys]}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {namespace: default, name: convert, path: /convert, port: 8443}}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}
    additionalPrinterColumns: [{name: Size, type: integer, format: int32, priority: 1, jsonPath: .spec.size}]
    selectableFields: [{jsonPath: .spec.mode}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata: {type: object, properties: {name: {type: string, maxLength: 20}}}
          spec:
            type: object
            required: [size]
            oneOf: [{required: [tags]}, {required: [parts]}]
            x-kubernetes-validations:
            - {rule: self.size >= oldSelf.size, message: may only grow, reason: FieldValueForbidden, fieldPath: .size}
            - {rule: "self.tags.all(tag, tag != self.mode)", messageExpression: "'not ' + self.mode"}
            properties:
              size: {type: integer, minimum: 1, maximum: 10, default: 1}
              mode: {type: string, enum: [auto, manual], default: auto, nullable: true}
              port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
              tags: {type: array, maxItems: 8, x-kubernetes-list-type: set, items: {type: string, pattern: "^[a-z]+$"}}
              labels: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string, format: date}}
              template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
              parts:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [id]
                items: {type: object, required: [id], properties: {id: {type: string}}}
  - name: v1beta1
    served: true
    storage: false
    deprecated: true
    deprecationWarning: use v1
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: fuzz-mutating}
webhooks:
- name: first.example.com
  admissionReviewVersions: [v1, v1beta1]
  sideEffects: NoneOnDryRun
  failurePolicy: Ignore
  matchPolicy: Exact
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 5
  clientConfig: {caBundle: Cg==, service: {namespace: default, name: hooks, path: /mutate, port: 8443}}
  rules: [{operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, "*/scale"], scope: Namespaced}]
  namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [a]}]}
  objectSelector: {matchLabels: {app: a}}
  matchConditions: [{name: named, expression: request.name != ''}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: fuzz-validating}
webhooks:
- name: first.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://127.0.0.1:1/validate"}
  rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: fuzz-policy}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: example.com/v1, kind: Limit}
  matchConstraints:
    resourceRules: [{operations: [CREATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments]}]
    excludeResourceRules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], resourceNames: [a]}]
  matchConditions: [{name: real, expression: "!request.dryRun"}]
  variables: [{name: replicas, expression: object.spec.replicas}]
  validations:
  - {expression: variables.replicas <= params.most, message: too many, messageExpression: string(params.most), reason: Forbidden}
  auditAnnotations: [{key: replicas, valueExpression: string(variables.replicas)}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: fuzz-binding}
spec:
  policyName: fuzz-policy
  validationActions: [Warn, Audit]
  paramRef: {name: limits, namespace: default, parameterNotFoundAction: Allow}
  matchResources: {matchPolicy: Exact, namespaceSelector: {matchLabels: {team: a}}}
