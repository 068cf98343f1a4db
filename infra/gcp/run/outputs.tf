output "group" {
  description = "The managed group's id."
  value       = google_compute_region_instance_group_manager.this.id
}
