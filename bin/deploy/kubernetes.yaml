# Set the image, the public URL, the upstream and the range of your ingress before you apply this.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-edge
spec:
  replicas: 2
  selector:
    matchLabels:
      app: mcp-edge
  template:
    metadata:
      labels:
        app: mcp-edge
    spec:
      # Above the drain delay plus drain.grace, which is 25 seconds.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      containers:
        - name: mcp-edge
          image: mcp-edge:0.1.0
          args:
            - --listen=0.0.0.0:8080
            - --admin-listen=0.0.0.0:9090
            - --public-url=https://mcp.example.com/mcp
            - --upstream=http://my-server:3000/mcp
            # The addresses of the ingress. Without this, all clients share its budget.
            - --trusted-proxy=10.0.0.0/8
            # Keeps accepting until the ingress has learnt that the pod is leaving.
            - --drain-delay=10s
            - --log-format=json
          ports:
            - name: mcp
              containerPort: 8080
            - name: admin
              containerPort: 9090
          livenessProbe:
            httpGet:
              path: /health
              port: admin
          readinessProbe:
            httpGet:
              path: /ready
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-edge
spec:
  selector:
    app: mcp-edge
  ports:
    - name: mcp
      port: 80
      targetPort: mcp
