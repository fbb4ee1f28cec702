apiVersion: v1
kind: Service
metadata:
  name: embedgeom-scheduler
spec:
  selector: { app: embedgeom-scheduler }
  ports:
    - { name: tls, port: 8786 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedgeom-scheduler
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: embedgeom-scheduler }
  template:
    metadata:
      labels: { app: embedgeom-scheduler }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      containers:
        - name: scheduler
          image: embedgeom
          command: [with-tls.sh, /certs, dask, scheduler]
          args:
            - --protocol=tls
            - --host=$(POD_IP)
            - --port=8786
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - containerPort: 8786
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - { name: certs, mountPath: /certs, readOnly: true }
      volumes:
        - name: certs
          secret: { secretName: embedgeom-tls, defaultMode: 0440 }
