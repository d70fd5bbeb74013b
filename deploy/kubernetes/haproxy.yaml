apiVersion: v1
kind: Service
metadata:
  name: ssmd
spec:
  selector: {app: ssmd-haproxy}
  ports:
    - {name: grpc, port: 7443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ssmd-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: ssmd-haproxy}
  template:
    metadata:
      labels: {app: ssmd-haproxy}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        fsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.6
          ports:
            - {name: grpc, containerPort: 7443}
          readinessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
            - {name: tls, mountPath: /etc/ssmd/tls, readOnly: true}
      volumes:
        - {name: config, configMap: {name: haproxy}}
        - name: tls
          secret:
            secretName: ssmd-tls
            items: # HAProxy looks for a key beside its certificate
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.crt.key}
              - {key: ca.crt, path: ca.crt}
