apiVersion: v1
kind: ResourceQuota
metadata: {name: team}
spec:
  hard: {limits.memory: 320Mi}
