apiVersion: v1
kind: ServiceAccount
metadata:
  name: ssmd
---
apiVersion: v1
kind: Service
metadata:
  name: ssmd-replicas
spec:
  clusterIP: None
  # HAProxy checks readiness itself, and must keep a draining replica's address.
  publishNotReadyAddresses: true
  selector: {app: ssmd}
  ports:
    - {name: grpc, port: 7443}
    - {name: metrics, port: 9464}
---
# A StatefulSet for its stable names, and so that a replica finds its journal again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ssmd
spec:
  serviceName: ssmd-replicas
  replicas: 3 # with the servers in haproxy.cfg and quota_share in config.yaml
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: ssmd}
  template:
    metadata:
      labels: {app: ssmd}
    spec:
      serviceAccountName: ssmd
      terminationGracePeriodSeconds: 80
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ssmd}
      containers:
        - name: ssmd
          image: ssmd
          env:
            # Without the pod's own role, fail; never borrow the worker node's.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ssmd/config, readOnly: true}
            - {name: tls, mountPath: /etc/ssmd/tls, readOnly: true}
            - {name: state, mountPath: /var/lib/ssmd}
            - {name: tmp, mountPath: /tmp} # jobs' stdin
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: ssmd}}
        - {name: tls, secret: {secretName: ssmd-tls}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ssmd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ssmd}
