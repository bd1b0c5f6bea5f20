# The claim prpd-site holds the site: catalog.yaml, the archive, the store and the report.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: prpd-batch-nightly
spec:
  schedule: "30 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 72000
      backoffLimit: 2
      # Running again cures a busy store, but not a wrong setting (2). After newly rejected
      # files (3) it would succeed, and so hide them.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {containerName: prpd-batch, operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: prpd-batch
              image: prpd-batch:0.2.0  # built from ../Dockerfile, under your registry's name
              command: [prpd-batch, run, nightly]
              workingDir: /site
              env:
                - name: OMP_NUM_THREADS  # or torch would size its threads by the host
                  valueFrom: {resourceFieldRef: {resource: limits.cpu}}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: site, mountPath: /site}
          volumes:
            - name: site
              persistentVolumeClaim: {claimName: prpd-site}
