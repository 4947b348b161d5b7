# Merge patches of the fuzzer's seed objects, by kind and name, for rules that random changes seldom reach.
Pod plain:
- {metadata: {annotations: {kubernetes.io/config.mirror: a}}, spec: {nodeName: null}}
- {metadata: {annotations: {kubernetes.io/config.mirror: a}}, spec: {volumes: [{name: a, configMap: {name: a}}, {name: b, persistentVolumeClaim: {claimName: a}}]}}
- {metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: "+1", pod.beta.kubernetes.io/init-containers: "[]"}}}
- {metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: "2147483648"}}}
- {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/app: unconfined}}, spec: {securityContext: {appArmorProfile: {type: RuntimeDefault}}}}
- {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/app: runtime/default}}, spec: {securityContext: {appArmorProfile: {type: RuntimeDefault}}}}
- {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/app: ""}}, spec: {securityContext: {appArmorProfile: {type: Unconfined}}}}
- {metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: localhost/../a}}, spec: {securityContext: {seccompProfile: {type: Localhost, localhostProfile: b}}}}
- {spec: {terminationGracePeriodSeconds: -5, serviceAccount: default}}
- {spec: {schedulingGates: [{name: a}]}}
- {spec: {hostPID: true, hostIPC: true, shareProcessNamespace: true, securityContext: {sysctls: [{name: kernel.shmmax}, {name: kernel.shm_other}, {name: fs.mqueue.a}, {name: kernel.msg_a}, {name: kernel.sem}]}}}
- {spec: {hostNetwork: true, securityContext: {sysctls: [{name: net/ipv4/conf/eth0.1/a}, {name: net}, {name: network.a}]}}}
- {spec: {hostUsers: false, hostNetwork: true, hostPID: true, hostIPC: true}}
- {spec: {dnsConfig: {nameservers: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4], searches: [., a_b.c, _a._b, a_, __a]}}}
- {spec: {resources: {requests: {cpu: 50m, hugepages-2Mi: 2Mi}, limits: {cpu: 500m, hugepages-2Mi: 2Mi}}}}
- {spec: {resources: {requests: {memory: 1Gi}}}}
- {spec: {resources: {limits: {memory: 2Gi, cpu: "2"}, requests: {cpu: "2"}}}}
- {spec: {resources: {limits: {example.com/dongle: "1"}, claims: [{name: a}]}}}
- {spec: {containers: [{name: a, image: a, securityContext: {allowPrivilegeEscalation: false, privileged: true, capabilities: {add: [CAP_SYS_ADMIN]}}}]}}
- {spec: {containers: [{name: a, image: a, env: [{name: A}, {name: A, value: $(A)b}, {name: A, value: $(A)}]}]}}
- {spec: {containers: [{name: a, image: a, ports: [{containerPort: 1, hostPort: 1, name: a}, {containerPort: 1, hostPort: 1, hostIP: 192.0.2.1}]}, {name: b, image: a, ports: [{containerPort: 1, name: a, hostIP: 192.0.2.1}]}]}}
- {spec: {initContainers: [{name: a, image: a}, {name: b, image: a, ports: [{containerPort: 1, hostPort: 1}, {containerPort: 2, hostPort: 1}]}]}}
- {spec: {containers: [{name: a, image: a, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.host}}}, {name: B, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['A/b']"}}}]}]}}
- {spec: {containers: [{name: a, image: a, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "spec['a']"}}}, {name: B, valueFrom: {fieldRef: {fieldPath: status.phase}}}, {name: C, valueFrom: {fieldRef: {fieldPath: "metadata.labels['A/b']"}}}]}]}}
- {spec: {containers: [{name: a, image: a, env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.hugepages-2Mi, divisor: 3}}}, {name: B, valueFrom: {resourceFieldRef: {resource: requests.ephemeral-storage, divisor: 3}}}]}]}}
- {spec: {containers: [{name: a, image: Registry.Example.com/a}, {name: b, image: Upper/a}, {name: c, image: "[::1]:5000/a"}, {name: d, image: "a:b/c"}, {name: e, image: a__b/c--d}, {name: f, image: localhost/a}, {name: g, image: "a@sha256:00"}]}}
- {spec: {volumes: [{name: a, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1m}}}}}}, {name: b, persistentVolumeClaim: {claimName: plain-a}}]}}
- {spec: {volumes: [{name: a, configMap: {name: a, items: [{key: a, path: a}, {key: a, path: a/b}, {key: a, path: a/}]}}, {name: b, projected: {sources: [{}, {serviceAccountToken: {path: a}}, {secret: {name: a, items: [{key: a, path: a/b}]}}, {configMap: {name: a}}]}}]}}
- {spec: {volumes: [{name: a, projected: {sources: [{serviceAccountToken: {path: /a, expirationSeconds: 4294967297}}]}}]}}
- {spec: {securityContext: {windowsOptions: {runAsUserName: 'a\b\c'}}, containers: [{name: a, image: a, securityContext: {windowsOptions: {runAsUserName: '.a\. '}}}]}}
- {spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [app]}]}}
Deployment web:
- {spec: {template: {spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [app]}]}}}}
- {spec: {template: {spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [app], mismatchLabelKeys: [app]}]}}}}}}
- {spec: {template: {metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/app: unconfined}}, spec: {securityContext: {appArmorProfile: {type: RuntimeDefault}}}}}}
- {spec: {template: {spec: {terminationGracePeriodSeconds: -1, resources: {requests: {cpu: 1}}}}}}
- {spec: {strategy: {type: Recreate}}}
- {spec: {strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0%}}}}
- {metadata: {name: a.b, annotations: {deprecated.deployment.rollback.to: "-1"}}}
DaemonSet agent:
- {metadata: {name: a.b, annotations: {deprecated.daemonset.template.generation: "+7"}}}
- {metadata: {annotations: {deprecated.daemonset.template.generation: a}}}
- {spec: {updateStrategy: {type: OnDelete}}}
StatefulSet db:
- {spec: {revisionHistoryLimit: -1, updateStrategy: {rollingUpdate: {maxUnavailable: -1}}}}
- {spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1m}}}}]}}
Job indexed:
- {spec: {completions: 100001, parallelism: 10001, maxFailedIndexes: null}}
- {spec: {completions: 100001, parallelism: 100001, maxFailedIndexes: 100001}}
- {spec: {completions: 100001, parallelism: 10001, maxFailedIndexes: null, backoffLimitPerIndex: null, podFailurePolicy: null}}
- {spec: {successPolicy: {rules: [{succeededIndexes: 1-2-3}, {succeededIndexes: "2,1"}, {succeededIndexes: 2-2}, {succeededIndexes: 1-10}, {succeededIndexes: "1,"}]}}}
- {spec: {podFailurePolicy: {rules: [{action: Count, onExitCodes: {operator: In, values: [2, 0, 2]}, onPodConditions: [{type: a}]}]}}}
- {metadata: {name: a.b}}
CronJob nightly:
- {spec: {schedule: "TZ=UTC 0 3 * * *"}}
- {spec: {schedule: "CRON_TZ=UTC 0 3 * * *", timeZone: null}}
- {spec: {schedule: "@every 90s", timeZone: Local}}
- {spec: {schedule: "61 * * * *", timeZone: Mars/Olympus}}
- {spec: {schedule: "@daily", timeZone: europe/paris}}
