# docs/scaling.md says what to provide: the image, the secret ssmd-tls, the callers and the role.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ssmd
resources: [ssmd.yaml, haproxy.yaml]
configMapGenerator:
  - {name: ssmd, files: [ssmd.yaml=config.yaml]}
  - {name: haproxy, files: [haproxy.cfg]}
