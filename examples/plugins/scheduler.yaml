# PYTHONPATH=examples/plugins kubette up --scheduler-config examples/plugins/scheduler.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: gang:Gang
          - name: gpu_packing:GpuPacking
            weight: 10
    pluginConfig:
      - name: gang:Gang
        args:
          timeoutSeconds: 30
      - name: gpu_packing:GpuPacking
        args:
          resource: nvidia.com/gpu
