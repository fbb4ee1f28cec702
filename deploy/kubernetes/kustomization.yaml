apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [scheduler.yaml, workers.yaml, nightly.yaml]
images:
  - name: embedgeom
    newName: registry.example.com/embedgeom
    newTag: cuda12
