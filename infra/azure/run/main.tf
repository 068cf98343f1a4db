locals {
  image = split(":", var.vm_image)
}

resource "azurerm_network_security_group" "this" {
  name                = var.name
  resource_group_name = var.resource_group
  location            = var.region
  tags                = var.tags
}

resource "azurerm_network_security_rule" "ssh" {
  count                       = length(var.ssh_from) > 0 ? 1 : 0
  name                        = "ssh"
  resource_group_name         = var.resource_group
  network_security_group_name = azurerm_network_security_group.this.name
  priority                    = 100
  direction                   = "Inbound"
  access                      = "Allow"
  protocol                    = "Tcp"
  source_address_prefixes     = var.ssh_from
  source_port_range           = "*"
  destination_address_prefix  = "*"
  destination_port_range      = "22"
}

# It starts empty. The autoscale setting asks for the VM and holds the deadline, so neither exists without the other.
resource "azurerm_linux_virtual_machine_scale_set" "this" {
  name                   = var.name
  resource_group_name    = var.resource_group
  location               = var.region
  sku                    = var.instance
  instances              = 0
  priority               = var.spot ? "Spot" : "Regular"
  eviction_policy        = var.spot ? "Delete" : null
  overprovision          = false
  single_placement_group = false
  admin_username         = "spotfit"
  custom_data            = base64encode(var.boot_script)
  tags                   = var.tags

  disable_password_authentication = true

  admin_ssh_key {
    username   = "spotfit"
    public_key = var.public_key
  }

  identity {
    type         = "UserAssigned"
    identity_ids = [var.identity]
  }

  source_image_reference {
    publisher = local.image[0]
    offer     = local.image[1]
    sku       = local.image[2]
    version   = try(local.image[3], "latest")
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "Premium_LRS"
    disk_size_gb         = var.disk_gb
  }

  network_interface {
    name                          = "primary"
    primary                       = true
    enable_accelerated_networking = true
    network_security_group_id     = azurerm_network_security_group.this.id

    ip_configuration {
      name      = "primary"
      primary   = true
      subnet_id = var.subnet

      # A new subnet has no way out without one.
      public_ip_address {
        name = "public"
      }
    }
  }

  lifecycle {
    ignore_changes = [instances]
  }
}

# An eviction shrinks the set, and spot_restore gives up within two hours. A minimum of 1 does not.
resource "azurerm_monitor_autoscale_setting" "this" {
  name                = var.name
  resource_group_name = var.resource_group
  location            = var.region
  target_resource_id  = azurerm_linux_virtual_machine_scale_set.this.id
  tags                = var.tags

  profile {
    name = "after-the-deadline"
    capacity {
      minimum = 0
      default = 0
      maximum = 0
    }
  }

  profile {
    name = "until-the-deadline"
    capacity {
      minimum = 1
      default = 1
      maximum = 1
    }
    fixed_date {
      timezone = "UTC"
      start    = timeadd(var.start, "-1h")
      end      = var.deadline
    }
  }

  lifecycle {
    ignore_changes = [profile]
  }
}
