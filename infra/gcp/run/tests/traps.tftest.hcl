mock_provider "google" {}

variables {
  account     = "project"
  region      = "us-central1"
  instance    = "g2-standard-8"
  identity    = "spotfit-vm@project.iam.gserviceaccount.com"
  network     = "spotfit"
  zones       = ["us-central1-a", "us-central1-b"]
  local_ssds  = 1
  tags        = { spotfit = "run" }
  name        = "spotfit-cats-1"
  deadline    = "2030-02-03T14:05:00Z"
  ssh_from    = ["192.0.2.1/32"]
  boot_script = "#!/bin/sh"
}

run "spot" {
  command = plan

  assert {
    condition     = google_compute_instance_template.this.scheduling[0].provisioning_model == "SPOT" && !google_compute_instance_template.this.scheduling[0].automatic_restart && google_compute_instance_template.this.scheduling[0].instance_termination_action == "STOP" && length(google_compute_instance_template.this.scheduling[0].max_run_duration) == 0
    error_message = "A group takes spot only with STOP and no run duration."
  }

  assert {
    condition     = google_compute_region_instance_group_manager.this.target_size == 0
    error_message = "No VM may exist before the deadline does."
  }

  assert {
    condition     = google_cloud_scheduler_job.deadline.schedule == "5 14 3 2 *" && endswith(google_cloud_scheduler_job.deadline.http_target[0].uri, "/spotfit-cats-1/resize?size=0")
    error_message = "The deadline must empty the group."
  }

  assert {
    condition     = google_compute_instance_template.this.disk[1].interface == "NVME"
    error_message = "The scratch disk must be NVMe."
  }

  assert {
    condition     = google_compute_firewall.ssh[0].source_ranges == toset(var.ssh_from)
    error_message = "Only the user's address may reach SSH."
  }
}

run "on_demand" {
  command = plan

  variables {
    spot = false
  }

  assert {
    condition     = google_compute_instance_template.this.scheduling[0].provisioning_model == "STANDARD" && !google_compute_instance_template.this.scheduling[0].preemptible
    error_message = "It must rent on demand."
  }
}

run "no_address_opens_nothing" {
  command = plan

  variables {
    ssh_from = []
  }

  assert {
    condition     = length(google_compute_firewall.ssh) == 0
    error_message = "A rule with no ranges would let everyone in."
  }
}

run "ssh_from_everywhere_is_refused" {
  command = plan

  variables {
    ssh_from = ["0.0.0.0/0"]
  }

  expect_failures = [var.ssh_from]
}
