      - uses: azure/login@v2
        with:
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}
          subscription-id: ${{ vars.AZURE_SUBSCRIPTION_ID }}
      # GitHub's assertion expires in minutes, so every token that the run needs is taken now.
      - run: |
          for resource in management.azure.com storage.azure.com vault.azure.net graph.microsoft.com; do
            az account get-access-token --resource "https://$resource" --output none
          done
