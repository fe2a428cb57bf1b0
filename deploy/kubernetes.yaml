# Three nodes on a PostgreSQL of yours. Set the image, the host name and the volume's class, make the secret, apply:
#   kubectl create secret generic wakeful --from-env-file=secrets.env
# secrets.env has WAKEFUL_DATABASE, WAKEFUL_TOKEN and the keys of your providers.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: wakeful-home
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeful
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: wakeful}
  template:
    metadata:
      labels: {app: wakeful}
    spec:
      # Steps in flight get up to 60 seconds to end.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      # The service would otherwise become variables named WAKEFUL_*.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: wakeful}
      containers:
        - name: wakeful
          image: registry.example.org/wakeful:0.1.0
          envFrom:
            - secretRef: {name: wakeful}
          env:
            - name: WAKEFUL_PUBLIC_URL
              value: https://agents.example.org
            # Named here so that a pod cannot start without them, and keep a database or a token of its own.
            - name: WAKEFUL_DATABASE
              valueFrom:
                secretKeyRef: {name: wakeful, key: WAKEFUL_DATABASE}
            - name: WAKEFUL_TOKEN
              valueFrom:
                secretKeyRef: {name: wakeful, key: WAKEFUL_TOKEN}
          ports:
            - {name: http, containerPort: 8750}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          # Not /readyz: a node rides out a database outage, and holds results that a restart would cost.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Webhooks still arrive until the service has dropped the pod, and some senders never try again.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: state, mountPath: /data/state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: wakeful-home}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: wakeful
spec:
  selector: {app: wakeful}
  ports:
    - {name: http, port: 8750, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeful
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: wakeful}
---
# Only webhooks and approval links. For the page: kubectl port-forward service/wakeful 8750
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: wakeful
spec:
  tls:
    - hosts: [agents.example.org]
      secretName: wakeful-tls
  rules:
    - host: agents.example.org
      http:
        paths:
          - path: /hooks
            pathType: Prefix
            backend:
              service: {name: wakeful, port: {name: http}}
          - path: /approve
            pathType: Prefix
            backend:
              service: {name: wakeful, port: {name: http}}
          - path: /static
            pathType: Prefix
            backend:
              service: {name: wakeful, port: {name: http}}
