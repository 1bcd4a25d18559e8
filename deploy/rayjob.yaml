# A job for the KubeRay operator: see docs/clusters.md. Replace the image with your own.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: wavescale-products
spec:
  entrypoint: >-
    wavescale train data=ogbn-products data.root=/shared/data store=/shared/products
    run=/shared/runs/products workers=4 device=cuda cpus_per_worker=8
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # A repeated command continues.
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator makes the token, gives it to every pod, and sends it with its own requests.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: &image example.com/wavescale:latest
              resources: {limits: {cpu: 8, memory: 32Gi}}
              volumeMounts: &mounts [{name: shared, mountPath: /shared}]
          volumes: &volumes [{name: shared, persistentVolumeClaim: {claimName: shared}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources: {limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}}
                volumeMounts: *mounts
            volumes: *volumes
