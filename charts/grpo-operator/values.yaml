image:
  # What `make images REGISTRY=...` was given. The images are REGISTRY/grpo-operator, grpo-runtime-cpu and
  # grpo-runtime-gpu.
  registry: localhost
  # Empty, the chart's appVersion.
  tag: ""
  # Whole references, with a digest if you like, that replace the three names above.
  operator: ""
  runtimeCpu: ""
  runtimeGpu: ""
  # For the operator's own pod. Runs take theirs from podDefaults.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The namespaces whose runs the operator serves, and the only ones in which it has rights. Empty, all.
watchNamespaces: []

crds:
  # Install and upgrade the CRD with the chart. Uninstalling leaves it, and so every run, in place.
  install: true

userRoles:
  # Create the ClusterRoles NAME-viewer, NAME-editor and NAME-downloader.
  create: true
  # Add viewer to the built-in role `view`, and editor to `edit` and `admin`.
  aggregate: true

# The same fields as a run's spec.pods, which are laid over these.
podDefaults: {}

# The user and group of the operator and of every run's pods. null leaves it to the cluster, as OpenShift wants.
userId: 10001

# NetworkPolicy peers, such as Prometheus, that may reach the ports of every run's roles.
monitoringPeers: []

monitoring:
  # These two need the Prometheus operator's CRDs. Name its pods in monitoringPeers too.
  podMonitors: false
  rules: false
  # For the two, so that your Prometheus selects them.
  labels: {}
  # A ConfigMap with the two dashboards, labelled for Grafana's sidecar.
  dashboards: false

# For the operator's own pod.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
