terraform {
  required_version = ">= 1.10"

  required_providers {
    azurerm = {
      source  = "hashicorp/azurerm"
      version = "~> 4.74"
    }
  }
}

provider "azurerm" {
  subscription_id                 = var.account
  storage_use_azuread             = true
  resource_provider_registrations = "none"

  features {
    # Otherwise a change to the set would wipe a VM that is training.
    virtual_machine_scale_set {
      reimage_on_manual_upgrade    = false
      roll_instances_when_required = false
    }
  }
}
