# Registers a tenant by hand. `hostfit connect` writes such a Secret for a vcluster.
apiVersion: v1
kind: Secret
metadata:
  name: tenant-dev.team-a
  namespace: hostfit
  labels:
    # Also the common name of its scheduler's client certificate.
    hostfit.io/tenant: dev.team-a
stringData:
  settings: |
    hostNamespace: team-a
  # Inline data only: no exec plugin, auth provider or file.
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: tenant
    contexts:
      - {name: tenant, context: {cluster: tenant, user: hostfit}}
    clusters:
      - name: tenant
        cluster:
          server: https://dev.team-a:443
          certificate-authority-data: AUTHORITY_IN_BASE64
    users:
      - name: hostfit
        user:
          token: TOKEN
