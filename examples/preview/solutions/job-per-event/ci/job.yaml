apiVersion: batch/v1
kind: Job
metadata: {generateName: pr-NUMBER-}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 300
  template:
    metadata: {labels: {ci-for: "NUMBER"}}
    spec:
      # Jobs of one pull request take turns, since the scheduler keeps a second one off the node.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/os, labelSelector: {matchLabels: {ci-for: "NUMBER"}}}
      serviceAccountName: previewer
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      volumes: [{name: ci, configMap: {name: ci-scripts}}]
      containers:
        - name: ci
          image: JOB_IMAGE
          command: [bash, /ci/pipeline.sh, "NUMBER"]
          workingDir: /tmp
          env:
            - {name: HOME, value: /tmp}
            - {name: TOKEN, valueFrom: {secretKeyRef: {name: gitea, key: token}}}
          volumeMounts: [{name: ci, mountPath: /ci}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
