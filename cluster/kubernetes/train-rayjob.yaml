# Training on four GPUs, under the KubeRay operator. Its fixed name allows one run at a time.
# The claim prpd-site must be ReadWriteMany, and the image built with TORCH_BACKEND set for CUDA.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: prpd-batch-train
spec:
  entrypoint: prpd-batch train --address auto --workers 4 --store /site/prpd-store
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: 21600
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: &image prpd-batch:0.2.0-cuda  # under your registry's name
              resources:
                limits: {cpu: "4", memory: 16Gi}
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: &mounts
                - {name: site, mountPath: /site}
          volumes: &volumes
            - name: site
              persistentVolumeClaim: {claimName: prpd-site}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                securityContext: *unprivileged
                volumeMounts: *mounts
            volumes: *volumes
