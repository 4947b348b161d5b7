apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reports.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {plural: reports, singular: report, kind: Report}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              paused: {type: boolean, default: false}
          status:
            type: object
            properties:
              pod: {type: string}
