# smg finds the workers by their labels, and talks to their sidecars. Clients use http://router:8000/v1.
#
#   kubectl apply --filename deploy/examples/prefill-decode/router.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: router}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: router}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: router}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: router}
subjects:
  - {kind: ServiceAccount, name: router}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: router}
spec:
  selector: {matchLabels: {app: router}}
  template:
    metadata: {labels: {app: router}}
    spec:
      serviceAccountName: router
      containers:
        - name: smg
          image: ghcr.io/smg-project/smg:1.13.0
          args:
            - --host=0.0.0.0
            - --port=8000
            - --pd-disaggregation
            - --service-discovery
            - --service-discovery-namespace=$(NAMESPACE)
            - --service-discovery-port=8000
            - --prefill-selector=serving-role=prefill
            - --decode-selector=serving-role=decode
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          readinessProbe:
            httpGet: {path: /readiness, port: 8000}
---
apiVersion: v1
kind: Service
metadata: {name: router}
spec:
  selector: {app: router}
  ports:
    - {name: http, port: 8000}
