# Built from the Containerfile, such as registry.example.org/snugfit:0.1.0. Required.
image: ""
# Names of Secrets in the release's namespace, for snugfit's image and those of TES tasks.
imagePullSecrets: []

# `cluster.name`: the ownership tag in the cloud, and the value of the nodes' label snugfit/cluster.
clusterName: default
# aws, gcp or azure.
cloud: ""
# The namespaces whose pods get nodes. snugfit may change pods nowhere else.
servedNamespaces: [default]
# All other settings, as TOML. See docs/reference/kubernetes.md.
config: ""

server:
  # False for a server that runs outside the cluster, with a token of the account NAME-server.
  enabled: true
  # Where a node reaches the Service before it has joined, so not a name of the cluster's DNS. Required.
  url: ""
  # A Secret with tls.crt and tls.key for that address. Required.
  tlsSecret: ""
  # The PEM of a private authority that signed it: --set-file server.authority=ca.pem
  authority: ""
  service:
    type: ClusterIP
    port: 8443
    annotations: {}
  storage:
    size: 10Gi
    className: ""
  # For the cloud role that launches nodes, such as eks.amazonaws.com/role-arn.
  accountAnnotations: {}
  podLabels: {}
  # For SNUGFIT_TOKEN, or cloud credentials.
  envFrom: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

agent:
  resources:
    requests: {cpu: 50m, memory: 64Mi}

tasks:
  # For the cloud role with which TES tasks reach their buckets.
  accountAnnotations: {}

# RBAC cannot tell one node or one field from another. This policy lets the server change only its
# own nodes, and of a pod only its tolerations.
admissionPolicy: true
