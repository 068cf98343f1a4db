output "identity" {
  description = "The VMs' service account."
  value       = google_service_account.vm.email
}

output "network" {
  description = "The network's name."
  value       = google_compute_network.this.name
}
