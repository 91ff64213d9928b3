# One tuning job on a Ray cluster of its own, for KubeRay 1.6 or later. See docs/operations.md.
# Put your own image, built from docker/Dockerfile, and your script in place of these.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tunesmith
spec:
  entrypoint: exec tunesmith tune --ray auto --budget 30m /opt/tunesmith/examples/link_prediction.py
  # The script needs to see a GPU. Asking for one would keep it from the trials.
  entrypointResources: '{"script": 1}'
  backoffLimit: 3  # a new attempt carries on from the stored trials
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes a random one
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: &not-root
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image tunesmith:0.1.0
              securityContext: &unprivileged
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams:
          resources: '"{\"script\": 1}"'
        template:
          spec:
            automountServiceAccountToken: false
            shareProcessNamespace: true  # so that the compilers of killed trials are reaped
            securityContext: *not-root
            containers:
              - name: worker
                image: *image
                securityContext: *unprivileged
                env:
                  - name: TUNESMITH_DB
                    valueFrom:
                      secretKeyRef: {name: tunesmith-database, key: url}
                  - name: RAY_JOB_STOP_WAIT_TIME_S  # from SIGTERM to SIGKILL; Ray gives 3
                    value: "10"
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "1"}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *not-root
      containers:
        - name: submitter
          image: *image
          securityContext: *unprivileged
          resources:
            limits: {cpu: "1", memory: 1Gi}
