# A Wavescale cluster on AWS, for Ray's cluster launcher: `ray up cluster.yaml`, from a checkout.
# CI checks this file against Ray's schema. It has never been launched: see docs/clusters.md.
# Before the first launch, choose the region, and replace the image's id and the EFS id below.
cluster_name: wavescale
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # One zone, so that gradients cross no zone boundary.
  availability_zone: us-west-2a
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  container_name: wavescale
  head_image: rayproject/ray:2.61.0-py314-cpu
  worker_image: rayproject/ray:2.61.0-py314-gpu
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /mnt/shared:/shared

head_node_type: head
available_node_types:
  # The head runs each command's driver, and no worker.
  head:
    max_workers: 0
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.4xlarge
      # Without one, Ray takes an image whose driver suits neither these GPUs nor PyTorch. This
      # prints the region's current one with the driver, Docker and NVIDIA's container runtime:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image ami-REPLACE-ME
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true}
      MetadataOptions: &metadata {HttpTokens: required, HttpPutResponseHopLimit: 2}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6e.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata

# Stores and runs go to /shared, an EFS file system whose mount target admits the cluster's hosts.
initialization_commands:
  - sudo apt-get update && sudo apt-get install -y nfs-common
  - >-
    sudo mkdir -p /mnt/shared && (mountpoint -q /mnt/shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport
    fs-REPLACE-ME.efs.us-west-2.amazonaws.com:/ /mnt/shared) && sudo chown 1000 /mnt/shared

file_mounts:
  ~/wavescale: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install "ray[default]==2.61.0" ~/wavescale
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

# The dashboard stays on the head's loopback; `ray dashboard cluster.yaml` forwards it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
