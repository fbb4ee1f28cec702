apiVersion: batch/v1
kind: CronJob
metadata:
  name: embedgeom-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A retry resumes from the store. Status 2 is bad input, which no retry mends.
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { containerName: run, operator: In, values: [2] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
          initContainers:
            - name: doctor
              image: embedgeom
              command: [with-tls.sh, /certs, embedgeom, doctor]
              args: ["--scheduler=tls://embedgeom-scheduler:8786", --device=gpu, --wait-for=4]
              volumeMounts:
                - { name: certs, mountPath: /certs, readOnly: true }
          containers:
            - name: run
              image: embedgeom
              command: [with-tls.sh, /certs, nightly.sh]
              workingDir: /data
              args:
                - /data/export
                - --scheduler=tls://embedgeom-scheduler:8786
                - --device=gpu
              resources:
                requests: { cpu: "1", memory: 4Gi }
              volumeMounts:
                - { name: certs, mountPath: /certs, readOnly: true }
                - { name: data, mountPath: /data }
          volumes:
            - name: certs
              secret: { secretName: embedgeom-tls, defaultMode: 0440 }
            - name: data
              persistentVolumeClaim: { claimName: embedgeom-data }
