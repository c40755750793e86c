# A standing cluster that grows to eight A6000 pairs and shrinks to none. It needs KubeRay 1.6 or newer.
# Set `image` to where you pushed deploy/Dockerfile's, and `rayVersion` to the Ray in it.

# Models, lenses and compiled kernels. All pods share it, so a worker that is added downloads and compiles nothing anew.
# Set `storageClassName` if the default class can't be mounted on several nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: jsvc-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: jsvc
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300 # Longer than the pause between two stages of a job.
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # The head runs drivers, and no replica.
    template:
      spec:
        securityContext: &user {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch} # The image's.
        containers:
          - name: head
            image: &image registry.example/jsvc:latest
            env:
              # What a worker will have, so that a job can be planned while there is none.
              - {name: JSVC_AUTOSCALE_CARDS, value: 2x48}
              # Ray drops an upload that no job has claimed in this time.
              - {name: RAY_RUNTIME_ENV_TEMPORARY_REFERENCE_EXPIRATION_S, value: "3600"}
            envFrom: &secrets
              # HF_TOKEN for gated models, and the AWS_* variables of the store.
              - secretRef: {name: jsvc-keys, optional: true}
            resources:
              # The disk is for Ray's logs, a submitted lens, and a fit's sums on their way to the store.
              requests: {cpu: "4", memory: 32Gi, ephemeral-storage: 64Gi}
              limits: {cpu: "4", memory: 32Gi}
            volumeMounts:
              - &cache-mount {name: cache, mountPath: /home/jsvc/.cache}
        volumes:
          - &cache {name: cache, persistentVolumeClaim: {claimName: jsvc-cache}}
  workerGroupSpecs:
    - groupName: a6000-pairs
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      labels:
        jsvc/card-gib: "48"
      template:
        spec:
          securityContext: *user
          nodeSelector:
            nvidia.com/gpu.product: NVIDIA-RTX-A6000
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: *image
              envFrom: *secrets
              resources:
                requests: {cpu: "8", memory: 128Gi, nvidia.com/gpu: "2", ephemeral-storage: 16Gi}
                limits: {cpu: "8", memory: 128Gi, nvidia.com/gpu: "2"}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
                - *cache-mount
          volumes:
            - *cache
            # For Ray's object store, which holds the lens, and for NCCL.
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 48Gi}
