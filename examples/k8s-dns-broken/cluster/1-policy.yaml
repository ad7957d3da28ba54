apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shop-egress}
spec:
  podSelector: {matchLabels: {app: shop}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: stock}}}]
      ports: [{port: 8080}]
