# Needs KubeRay 1.6 or later, the image from launch/Dockerfile, and a volume claim named conebench
# that holds speech/ and noise/. Only the head mounts it. The Secret conebench-registry holds the
# credentials of the image's registry.
#
#   kubectl apply -f launch/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: conebench
spec:
  entrypoint: >-
    conebench run experiment=unseen_noise ray.address=auto
    speech.root=/data/speech noise.root=/data/noise
    output=/data/runs/unseen_noise cache=/data/cache mlflow.uri=sqlite:////data/mlflow.db
  shutdownAfterJobFinishes: true
  # KubeRay's default submitter pod copies the head's image, but not its pull policy or pull secrets.
  # KubeRay adds the command and the token to this one.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      imagePullSecrets: &pull_secrets
        - name: conebench-registry
      containers:
        - name: submitter
          image: &image conebench:latest
          imagePullPolicy: &pull_policy IfNotPresent
          resources:
            requests: {cpu: 500m, memory: 200Mi}
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay generates the token, stores it in a Secret, and passes it to every pod.
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          imagePullSecrets: *pull_secrets
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: *image
              imagePullPolicy: *pull_policy
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: conebench}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            imagePullSecrets: *pull_secrets
            containers:
              - name: worker
                image: *image
                imagePullPolicy: *pull_policy
                resources:
                  requests: {cpu: "8", memory: 8Gi}
                  limits: {cpu: "8", memory: 8Gi}
