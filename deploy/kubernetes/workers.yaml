apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedgeom-workers
spec:
  # One card each. The CronJob's --wait-for is the same number.
  replicas: 4
  selector:
    matchLabels: { app: embedgeom-worker }
  template:
    metadata:
      labels: { app: embedgeom-worker }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          image: embedgeom
          command: [with-tls.sh, /certs, dask, cuda, worker]
          args:
            - tls://embedgeom-scheduler:8786
            - --protocol=tls
            - --nthreads=4
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          resources:
            limits: { nvidia.com/gpu: 1, cpu: "8", memory: 64Gi }
          volumeMounts:
            - { name: certs, mountPath: /certs, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: certs
          secret: { secretName: embedgeom-tls, defaultMode: 0440 }
        - name: data
          persistentVolumeClaim: { claimName: embedgeom-data }
