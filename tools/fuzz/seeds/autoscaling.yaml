apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: seed}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}
  minReplicas: 2
  maxReplicas: 5
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
  - {type: Pods, pods: {metric: {name: a, selector: {matchLabels: {a: b}}}, target: {type: AverageValue, averageValue: 1k}}}
  - type: Object
    object: {describedObject: {apiVersion: v1, kind: Service, name: a}, metric: {name: a}, target: {type: Value, value: "2"}}
  - {type: External, external: {metric: {name: a}, target: {type: AverageValue, averageValue: "30"}}}
  - {type: ContainerResource, containerResource: {name: memory, container: a, target: {type: AverageValue, averageValue: 1Gi}}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 60, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 60}]}
status:
  currentReplicas: 2
  desiredReplicas: 3
  currentMetrics:
  - {type: Resource, resource: {name: cpu, current: {averageUtilization: 70, averageValue: 70m}}}
  - {type: Pods, pods: {metric: {name: a}, current: {averageValue: "900"}}}
  conditions: [{type: AbleToScale, status: "True", reason: Ready, lastTransitionTime: "2020-01-01T00:00:00Z"}]
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: plain}
spec: {scaleTargetRef: {kind: ReplicationController, name: a}, maxReplicas: 5, targetCPUUtilizationPercentage: 50}
status: {currentReplicas: 1, desiredReplicas: 2, currentCPUUtilizationPercentage: 70}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata:
  name: annotated
  annotations:
    autoscaling.alpha.kubernetes.io/metrics: >-
      [{"type": "Pods", "pods": {"metricName": "a", "targetAverageValue": "1k"}},
      {"type": "External", "external": {"metricName": "a", "targetValue": "3"}}]
    autoscaling.alpha.kubernetes.io/behavior: >-
      {"ScaleUp": {"SelectPolicy": "Min", "Policies": [{"Type": "Pods", "Value": 1, "PeriodSeconds": 30}]}}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 5}
