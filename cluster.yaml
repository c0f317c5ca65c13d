# Missionlog on AWS, for `ray up cluster.yaml` from this folder. See docs/launcher.md first:
# it needs a volume, and the values marked CHANGE.
cluster_name: missionlog
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token  # `ray up` copies ~/.ray/auth_token to each node, and makes it if need be

provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a  # one only: a volume attaches within its own zone
  cache_stopped_nodes: false
  security_group:
    GroupName: missionlog
    # The launcher adds SSH from anywhere, and all traffic between the nodes.
    IpPermissions:
      - IpProtocol: tcp
        FromPort: 8000
        ToPort: 8000
        IpRanges: [{CidrIp: 203.0.113.0/24}]  # CHANGE to your clients, or your TLS proxy

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &machine
      ImageId: ami-00000000000000000  # CHANGE to your region's Ubuntu 24.04 for x86_64
      InstanceType: m6i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 50, VolumeType: gp3, Encrypted: true}}
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *machine
      InstanceType: m6i.large

# Every mount goes on to every worker, so the project and the state are not among them. The parts
# are named singly because the launcher reads all files of a mount to hash them, excluded or not.
file_mounts:
  ~/missionlog/actors: actors
  ~/missionlog/dashboards: dashboards
  ~/missionlog/events: events
  ~/missionlog/examples: examples
  ~/missionlog/gateway: gateway
  ~/missionlog/serve: serve
  ~/missionlog/.python-version: .python-version
  ~/missionlog/bootstrap: bootstrap
  ~/missionlog/LICENSE: LICENSE
  ~/missionlog/pyproject.toml: pyproject.toml
  ~/missionlog/README.md: README.md
cluster_synced_files: []
rsync_exclude: [.env, .missionlog, __pycache__]

setup_commands:
  - cd ~/missionlog && UV_NO_DEV=1 ./bootstrap uv pip install --quiet --compile-bytecode boto3
  - |
    set -e
    # `ray down` runs `ray stop`. Sent to systemd, that drains Missionlog first, and Ray is not
    # started again with an autoscaler that would replace the workers being removed.
    sudo tee /usr/local/bin/ray >/dev/null <<END
    #!/bin/sh
    if [ "\$1" = stop ]; then exec sudo systemctl stop ray; fi
    exec $HOME/missionlog/.venv/bin/ray "\$@"
    END
    sudo chmod 755 /usr/local/bin/ray
    sudo tee /etc/systemd/system/ray.service >/dev/null <<END
    [Unit]
    Description=Ray
    Wants=network-online.target
    After=network-online.target
    StartLimitIntervalSec=0
    [Service]
    User=$USER
    Environment=PATH=$HOME/missionlog/.venv/bin:/usr/local/bin:/usr/bin:/bin
    ExecStart=/bin/bash $HOME/start-ray
    Restart=always
    RestartSec=5
    LimitNOFILE=65536
    OOMPolicy=continue
    [Install]
    WantedBy=multi-user.target
    END
    sudo systemctl daemon-reload

head_setup_commands:
  - |
    set -e
    if mountpoint -q /srv/missionlog; then exit 0; fi
    ~/missionlog/.venv/bin/python - <<'END'
    import json, subprocess, sys, time
    from pathlib import Path
    import boto3

    config = json.loads((Path.home() / "ray_bootstrap_config.yaml").read_text())
    if config["provider"]["type"] != "aws":
        sys.exit("Mount the lasting disk at /srv/missionlog, then run `ray up` again.")
    ec2 = boto3.client("ec2", config["provider"]["region"])
    name = config["cluster_name"] + "-state"
    volumes = ec2.describe_volumes(Filters=[{"Name": "tag:Name", "Values": [name]}])["Volumes"]
    if len(volumes) != 1:
        sys.exit(f"One volume must be named {name}, not {len(volumes)}. See docs/launcher.md.")
    [volume] = volumes
    key = volume["VolumeId"]
    head = Path("/var/lib/cloud/data/instance-id").read_text().strip()
    if head not in [one["InstanceId"] for one in volume["Attachments"]]:
        ec2.get_waiter("volume_available").wait(VolumeIds=[key])  # a former head may hold it
        ec2.attach_volume(VolumeId=key, InstanceId=head, Device="/dev/sdf")
    device = Path("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + key.replace("-", ""))
    for _ in range(120):
        if device.exists():
            break
        time.sleep(1)
    else:
        sys.exit(f"Volume {key} did not appear as {device}.")

    # A damaged disk can look empty, so it must also carry the tag that its owner gave it when new.
    tagged = any(tag["Key"] == "missionlog-blank" for tag in volume["Tags"])
    if subprocess.run(["sudo", "blkid", "-p", device]).returncode == 2:
        if not tagged:
            sys.exit(f"Volume {key} has no file system and no tag missionlog-blank. It is left alone.")
        subprocess.run(["sudo", "mkfs.ext4", "-q", device], check=True)
    if tagged:
        ec2.delete_tags(Resources=[key], Tags=[{"Key": "missionlog-blank"}])
    line = f"{device} /srv/missionlog auto defaults,nofail 0 2\n"
    if line not in Path("/etc/fstab").read_text():
        subprocess.run(["sudo", "tee", "-a", "/etc/fstab"], input=line, text=True, check=True)
    END
    sudo mkdir -p /srv/missionlog
    sudo systemctl daemon-reload
    sudo mount /srv/missionlog
  - |
    set -e
    sudo install -d -m 700 -o "$USER" /srv/missionlog/project /srv/missionlog/state
    sudo tee /etc/systemd/system/missionlog.service >/dev/null <<END
    [Unit]
    Description=Missionlog
    Wants=ray.service
    After=ray.service
    PartOf=ray.service
    RequiresMountsFor=/srv/missionlog
    AssertPathIsMountPoint=/srv/missionlog
    StartLimitIntervalSec=0
    [Service]
    User=$USER
    WorkingDirectory=/srv/missionlog/project
    Environment=PATH=$HOME/missionlog/.venv/bin:/usr/local/bin:/usr/bin:/bin
    Environment=MISSIONLOG_HOME=/srv/missionlog/state RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    ExecStart=$HOME/missionlog/.venv/bin/missionlog up --address auto --host 0.0.0.0 --port 8000 --replicas 1
    Restart=always
    RestartSec=5
    KillMode=mixed
    TimeoutStopSec=60
    [Install]
    WantedBy=multi-user.target
    END
    sudo systemctl daemon-reload

# The launcher gives each node its auth mode, identity and resources as RAY_ variables of these
# commands. They are written into ~/start-ray, so that they still hold after a reboot.
head_start_ray_commands:
  - |
    set -e
    export RAY_USAGE_STATS_ENABLED=0
    # A node that is cut off is noticed in seconds. With the defaults it takes up to a minute.
    export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=3000
    export RAY_health_check_failure_threshold=5
    declare -p "${!RAY_@}" > ~/start-ray
    echo 'exec ray start --block --head --port=6379 --dashboard-host=127.0.0.1' \
      '--autoscaling-config=$HOME/ray_bootstrap_config.yaml' >> ~/start-ray
    sudo systemctl enable ray missionlog
    sudo systemctl stop missionlog ray
    sudo systemctl start ray missionlog
  - >-
    curl -fs -o /dev/null --retry 60 --retry-delay 3 --retry-all-errors http://127.0.0.1:8000/health
    || { sudo journalctl --no-pager -n 50 -u ray -u missionlog; exit 1; }

worker_start_ray_commands:
  - |
    set -e
    export RAY_USAGE_STATS_ENABLED=0
    declare -p "${!RAY_@}" > ~/start-ray
    echo 'exec ray start --block --address=$RAY_HEAD_IP:6379' >> ~/start-ray
    sudo systemctl enable ray
    sudo systemctl restart ray
