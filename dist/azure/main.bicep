// A snugfit server, with its state disk, roles, network and storage. docs/reference/up.md says how to apply it.
// Give it a resource group of its own, since the server may change any machine in that group.

param region string

@description('The address ranges that may reach the server, joined by commas')
param allowFrom string

@maxLength(14)
param name string = 'main'

@description('For the login azureuser. Azure demands one, although no rule lets SSH in')
param sshPublicKey string

@description('An x86_64 size')
param serverType string = 'Standard_B2als_v2'

var cluster = 'snugfit-${name}'
var unique = uniqueString(resourceGroup().id, name)
var serverRange = '10.80.0.0/24'
var nodeRange = '10.80.128.0/17'
// The built-in Storage Blob Data Contributor.
var blobContributor = subscriptionResourceId('Microsoft.Authorization/roleDefinitions', 'ba92f5b4-2d11-453d-a403-e96b0029c9fe')

func rule(name string, priority int, access string, sources array, ports array) object => {
  name: name
  properties: {
    priority: priority
    direction: 'Inbound'
    access: access
    protocol: '*'
    sourceAddressPrefixes: sources
    sourcePortRange: '*'
    destinationAddressPrefix: '*'
    destinationPortRanges: ports
  }
}

// The last rule of each group overrides Azure's default, which lets the whole network in.
resource serverGroup 'Microsoft.Network/networkSecurityGroups@2023-11-01' = {
  name: '${cluster}-server'
  location: region
  properties: {
    securityRules: [
      rule('users', 100, 'Allow', split(allowFrom, ','), ['8000'])
      rule('nodes', 110, 'Allow', [nodeRange], ['8000', '6817', '60001-63000'])
      rule('others', 4000, 'Deny', ['0.0.0.0/0'], ['0-65535'])
    ]
  }
}

resource nodeGroup 'Microsoft.Network/networkSecurityGroups@2023-11-01' = {
  name: '${cluster}-nodes'
  location: region
  properties: {
    securityRules: [
      rule('server', 100, 'Allow', [serverRange], ['6818', '60001-63000'])
      rule('nodes', 110, 'Allow', [nodeRange], ['0-65535'])
      rule('others', 4000, 'Deny', ['0.0.0.0/0'], ['0-65535'])
    ]
  }
}

resource network 'Microsoft.Network/virtualNetworks@2023-11-01' = {
  name: cluster
  location: region
  properties: {
    addressSpace: { addressPrefixes: ['10.80.0.0/16'] }
    subnets: [
      { name: 'server', properties: { addressPrefix: serverRange, networkSecurityGroup: { id: serverGroup.id } } }
      { name: 'nodes', properties: { addressPrefix: nodeRange, networkSecurityGroup: { id: nodeGroup.id } } }
    ]
  }
}

resource serverIdentity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${cluster}-server'
  location: region
}

// Nodes may not delete machines, because tasks could then delete the server too.
resource nodeIdentity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${cluster}-node'
  location: region
}

resource serverRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = {
  name: guid(resourceGroup().id, name, 'server')
  properties: {
    roleName: 'snugfit server ${unique}'
    assignableScopes: [resourceGroup().id]
    permissions: [
      {
        actions: [
          'Microsoft.Compute/virtualMachines/read'
          'Microsoft.Compute/virtualMachines/write'
          'Microsoft.Compute/virtualMachines/delete'
          'Microsoft.Compute/virtualMachines/attachDetachDataDisks/action'
          'Microsoft.Compute/disks/read'
          'Microsoft.Compute/disks/write'
          'Microsoft.Compute/disks/delete'
          'Microsoft.Compute/locations/operations/read'
          'Microsoft.Compute/locations/diskOperations/read'
          'Microsoft.Network/networkInterfaces/read'
          'Microsoft.Network/networkInterfaces/write'
          'Microsoft.Network/networkInterfaces/delete'
          'Microsoft.Network/networkInterfaces/join/action'
          'Microsoft.Network/virtualNetworks/subnets/join/action'
          'Microsoft.ManagedIdentity/userAssignedIdentities/assign/action'
          'Microsoft.Network/publicIPAddresses/read'
          'Microsoft.Network/publicIPAddresses/write'
          'Microsoft.Network/publicIPAddresses/delete'
          'Microsoft.Network/publicIPAddresses/join/action'
        ]
      }
    ]
  }
}

// A deployment to a group cannot grant a role on the subscription, so an output has the command for that.
resource catalogRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = {
  name: guid(resourceGroup().id, name, 'catalog')
  properties: {
    roleName: 'snugfit catalog ${unique}'
    assignableScopes: [subscription().id]
    permissions: [
      {
        actions: [
          'Microsoft.Compute/skus/read'
          'Microsoft.Compute/locations/usages/read'
          'Microsoft.Compute/locations/*/read'
        ]
      }
    ]
  }
}

resource serverBuys 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(serverIdentity.id, serverRole.id)
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', serverRole.name)
    principalId: serverIdentity.properties.principalId
    principalType: 'ServicePrincipal'
  }
}

resource storage 'Microsoft.Storage/storageAccounts@2023-01-01' = {
  name: 'snugfit${unique}'
  location: region
  kind: 'StorageV2'
  sku: { name: 'Standard_LRS' }
  properties: {
    allowBlobPublicAccess: false
    minimumTlsVersion: 'TLS1_2'
    // A key of the account would open the setup container as well as the work container.
    allowSharedKeyAccess: false
  }

  resource blobs 'blobServices' = {
    name: 'default'

    resource work 'containers' = {
      name: 'work'
    }

    resource setup 'containers' = {
      name: 'setup'
    }
  }
}

resource nodesUseWork 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(nodeIdentity.id, 'work')
  scope: storage::blobs::work
  properties: {
    roleDefinitionId: blobContributor
    principalId: nodeIdentity.properties.principalId
    principalType: 'ServicePrincipal'
  }
}

resource serverUsesSetup 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(serverIdentity.id, 'setup')
  scope: storage::blobs::setup
  properties: {
    roleDefinitionId: blobContributor
    principalId: serverIdentity.properties.principalId
    principalType: 'ServicePrincipal'
  }
}

resource address 'Microsoft.Network/publicIPAddresses@2023-11-01' = {
  name: '${cluster}-server'
  location: region
  sku: { name: 'Standard' }
  properties: { publicIPAllocationMethod: 'Static' }
}

resource interface 'Microsoft.Network/networkInterfaces@2023-11-01' = {
  name: '${cluster}-server'
  location: region
  properties: {
    ipConfigurations: [
      {
        name: 'main'
        properties: { subnet: { id: '${network.id}/subnets/server' }, publicIPAddress: { id: address.id } }
      }
    ]
  }
}

resource stateDisk 'Microsoft.Compute/disks@2023-10-02' = {
  name: '${cluster}-state'
  location: region
  sku: { name: 'StandardSSD_LRS' }
  properties: { creationData: { createOption: 'Empty' }, diskSizeGB: 32 }
}

var setupUrl = '${storage.properties.primaryEndpoints.blob}setup'
var settings = [
  '"cloud.provider" = "azure"'
  '"cloud.region" = "${region}"'
  '"cluster.name" = "${cluster}"'
  '"cloud.azure.subscription" = "${subscription().subscriptionId}"'
  '"cloud.azure.resource_group" = "${resourceGroup().name}"'
  '"cloud.azure.subnet" = "${network.name}/nodes"'
  '"cloud.azure.identity" = "${nodeIdentity.name}"'
  '"cloud.azure.public_ip" = true'
  '"cloud.azure.ssh_public_key" = "${join(take(split(trim(sshPublicKey), ' '), 2), ' ')}"'
]
var firstBoot = [
  '#!/bin/bash'
  'SETUP_BUCKET=${setupUrl} STATE_DISK=0 REGION=unused'
  'SETTINGS=$(base64 --decode <<< ${base64(join(settings, '\n'))})'
  loadTextContent('cloud.sh')
  loadTextContent('../server/first-boot.sh')
]

resource server 'Microsoft.Compute/virtualMachines@2024-03-01' = {
  name: '${cluster}-server'
  location: region
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${serverIdentity.id}': {} } }
  properties: {
    hardwareProfile: { vmSize: serverType }
    storageProfile: {
      imageReference: { publisher: 'Debian', offer: 'debian-13', sku: '13-gen2', version: 'latest' }
      osDisk: { createOption: 'FromImage', deleteOption: 'Delete', managedDisk: { storageAccountType: 'StandardSSD_LRS' } }
      dataDisks: [{ lun: 0, createOption: 'Attach', deleteOption: 'Detach', managedDisk: { id: stateDisk.id } }]
    }
    osProfile: {
      computerName: '${cluster}-server'
      #disable-next-line adminusername-should-not-be-literal
      adminUsername: 'azureuser'
      customData: base64(join(firstBoot, '\n'))
      linuxConfiguration: {
        disablePasswordAuthentication: true
        ssh: { publicKeys: [{ path: '/home/azureuser/.ssh/authorized_keys', keyData: sshPublicKey }] }
      }
    }
    networkProfile: { networkInterfaces: [{ id: interface.id }] }
    diagnosticsProfile: { bootDiagnostics: { enabled: true } }
  }
}

output server string = '${address.properties.ipAddress}:8000'
output storageAccount string = storage.name
output grantCatalogRole string = 'az role assignment create --role ${catalogRole.name} --assignee ${serverIdentity.properties.principalId} --scope ${subscription().id}'
