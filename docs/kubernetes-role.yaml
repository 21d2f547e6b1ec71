# The least that a Kubernetes engine needs in its namespace:
#   kubectl apply --namespace NAMESPACE -f kubernetes-role.yaml
#   kubectl create rolebinding subagentd --namespace NAMESPACE --role subagentd --user USER
# Its holder can enter any pod there, and mount any Secret, so give agents a namespace of their own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: subagentd
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  # Events say why a pod was refused, or why one has gone.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
