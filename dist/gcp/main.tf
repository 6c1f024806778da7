# A snugfit server, with its state disk, roles, network and buckets. docs/reference/up.md says how to apply it.

terraform {
  required_version = ">= 1.3"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 6.0, < 8.0"
    }
  }
}

variable "project" {
  type = string
}

variable "region" {
  type = string
}

variable "allow_from" {
  description = "The address ranges that may reach the server, joined by commas"
  type        = string
  validation {
    condition     = alltrue([for range in split(",", var.allow_from) : can(cidrnetmask(range))])
    error_message = "Give IPv4 ranges such as 203.0.113.7/32."
  }
}

variable "name" {
  type    = string
  default = "main"
  validation {
    condition     = can(regex("^[a-z]([a-z0-9-]{0,12}[a-z0-9])?$", var.name))
    error_message = "Use up to 14 lower-case letters, digits and hyphens."
  }
}

variable "zone" {
  description = "The server's zone. The default is the region's first"
  type        = string
  default     = null
}

variable "server_type" {
  description = "An x86_64 machine type that takes pd-balanced disks"
  type        = string
  default     = "e2-small"
}

provider "google" {
  project = var.project
  region  = var.region
}

locals {
  cluster = "snugfit-${var.name}"
  zone    = coalesce(var.zone, sort(data.google_compute_zones.all.names)[0])
  settings = {
    "cloud.provider"            = "gcp"
    "cloud.region"              = var.region
    "cluster.name"              = local.cluster
    "cloud.gcp.project"         = var.project
    "cloud.gcp.subnet"          = google_compute_subnetwork.main.name
    "cloud.gcp.service_account" = google_service_account.node.email
    "cloud.gcp.public_ip"       = "true"
  }
  first_boot = join("\n", [
    "#!/bin/bash",
    "SETUP_BUCKET=${google_storage_bucket.setup.name} STATE_DISK=state REGION=${var.region}",
    "SETTINGS=$(cat << 'END'",
    join("\n", [for key, value in local.settings : "${jsonencode(key)} = ${jsonencode(value)}"]),
    "END",
    ")",
    file("${path.module}/cloud.sh"),
    file("${path.module}/../server/first-boot.sh"),
  ])
}

resource "google_project_service" "apis" {
  for_each           = toset(["cloudbilling", "cloudresourcemanager", "compute", "iam", "storage"])
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

data "google_compute_zones" "all" {
  depends_on = [google_project_service.apis]
}

resource "google_compute_network" "main" {
  name                    = local.cluster
  auto_create_subnetworks = false
  depends_on              = [google_project_service.apis]
}

resource "google_compute_subnetwork" "main" {
  name                     = local.cluster
  network                  = google_compute_network.main.id
  ip_cidr_range            = "10.80.0.0/16"
  private_ip_google_access = true
}

resource "google_compute_firewall" "users_to_server" {
  name                    = "${local.cluster}-users-to-server"
  network                 = google_compute_network.main.id
  source_ranges           = split(",", var.allow_from)
  target_service_accounts = [google_service_account.server.email]
  allow {
    protocol = "tcp"
    ports    = ["8000"]
  }
}

resource "google_compute_firewall" "nodes_to_server" {
  name                    = "${local.cluster}-nodes-to-server"
  network                 = google_compute_network.main.id
  source_service_accounts = [google_service_account.node.email]
  target_service_accounts = [google_service_account.server.email]
  allow {
    protocol = "tcp"
    ports    = ["8000", "6817", "60001-63000"]
  }
}

resource "google_compute_firewall" "server_to_nodes" {
  name                    = "${local.cluster}-server-to-nodes"
  network                 = google_compute_network.main.id
  source_service_accounts = [google_service_account.server.email]
  target_service_accounts = [google_service_account.node.email]
  allow {
    protocol = "tcp"
    ports    = ["6818", "60001-63000"]
  }
}

resource "google_compute_firewall" "nodes_to_nodes" {
  name                    = "${local.cluster}-nodes-to-nodes"
  network                 = google_compute_network.main.id
  source_service_accounts = [google_service_account.node.email]
  target_service_accounts = [google_service_account.node.email]
  allow {
    protocol = "all"
  }
}

resource "google_service_account" "server" {
  account_id = "${local.cluster}-server"
  depends_on = [google_project_service.apis]
}

resource "google_service_account" "node" {
  account_id = "${local.cluster}-node"
  depends_on = [google_project_service.apis]
}

resource "google_project_iam_custom_role" "server" {
  role_id = replace("${local.cluster}-server", "-", "_")
  title   = "snugfit server"
  permissions = [
    "compute.disks.create",
    "compute.disks.delete",
    "compute.disks.get",
    "compute.disks.list",
    "compute.disks.resize",
    "compute.disks.setLabels",
    "compute.disks.use",
    "compute.images.get",
    "compute.images.useReadOnly",
    "compute.instances.attachDisk",
    "compute.instances.create",
    "compute.instances.delete",
    "compute.instances.detachDisk",
    "compute.instances.get",
    "compute.instances.list",
    "compute.instances.setLabels",
    "compute.instances.setMetadata",
    "compute.instances.setServiceAccount",
    "compute.machineTypes.list",
    "compute.regions.get",
    "compute.subnetworks.get",
    "compute.subnetworks.list",
    "compute.subnetworks.use",
    "compute.subnetworks.useExternalIp",
    "compute.zoneOperations.get",
  ]
  depends_on = [google_project_service.apis]
}

resource "google_project_iam_custom_role" "node" {
  role_id = replace("${local.cluster}-node", "-", "_")
  title   = "snugfit node"
  permissions = [
    "compute.instances.delete",
    "compute.zoneOperations.get",
  ]
  depends_on = [google_project_service.apis]
}

resource "google_project_iam_member" "server" {
  project = var.project
  role    = google_project_iam_custom_role.server.id
  member  = google_service_account.server.member
}

resource "google_service_account_iam_member" "server_acts_as_node" {
  service_account_id = google_service_account.node.name
  role               = "roles/iam.serviceAccountUser"
  member             = google_service_account.server.member
}

# Only an installation's nodes have names that start so, which keeps tasks from deleting the server.
resource "google_project_iam_member" "node" {
  project = var.project
  role    = google_project_iam_custom_role.node.id
  member  = google_service_account.node.member
  condition {
    title      = "Only nodes"
    expression = "resource.type != 'compute.googleapis.com/Instance' || resource.name.extract('/instances/{name}').startsWith('snugfit-snugfit-')"
  }
}

# Terraform refuses to delete this bucket while it has data.
resource "google_storage_bucket" "work" {
  name                        = "${var.project}-${local.cluster}-work"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  # Deleted work files would be billed for another week.
  soft_delete_policy {
    retention_duration_seconds = 0
  }
  lifecycle_rule {
    condition {
      age = 7
    }
    action {
      type = "AbortIncompleteMultipartUpload"
    }
  }
  depends_on = [google_project_service.apis]
}

resource "google_storage_bucket" "setup" {
  name                        = "${var.project}-${local.cluster}-setup"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = true
  depends_on                  = [google_project_service.apis]
}

resource "google_storage_bucket_iam_member" "nodes_use_work" {
  bucket = google_storage_bucket.work.name
  role   = "roles/storage.objectUser"
  member = google_service_account.node.member
}

resource "google_storage_bucket_iam_member" "server_reads_setup" {
  bucket = google_storage_bucket.setup.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.server.member
}

resource "google_storage_bucket_iam_member" "server_publishes" {
  bucket = google_storage_bucket.setup.name
  role   = "roles/storage.objectUser"
  member = google_service_account.server.member
  condition {
    title      = "Only server/"
    expression = "resource.name.startsWith('projects/_/buckets/${google_storage_bucket.setup.name}/objects/server/')"
  }
}

resource "google_compute_address" "server" {
  name       = "server-${local.cluster}"
  depends_on = [google_project_service.apis]
}

resource "google_compute_disk" "state" {
  name = "state-${local.cluster}"
  zone = local.zone
  type = "pd-balanced"
  size = 20
  # Another zone would mean a new, empty disk.
  lifecycle {
    ignore_changes = [zone]
  }
}

resource "google_compute_instance" "server" {
  name                      = "server-${local.cluster}"
  zone                      = google_compute_disk.state.zone
  machine_type              = var.server_type
  allow_stopping_for_update = true
  metadata                  = { startup-script = local.first_boot }
  boot_disk {
    initialize_params {
      image = "debian-cloud/debian-13"
      type  = "pd-balanced"
      size  = 10
    }
  }
  attached_disk {
    source      = google_compute_disk.state.id
    device_name = "state"
  }
  network_interface {
    subnetwork = google_compute_subnetwork.main.id
    access_config {
      nat_ip = google_compute_address.server.address
    }
  }
  service_account {
    email  = google_service_account.server.email
    scopes = ["cloud-platform"]
  }
  # A newer image is no reason to replace the machine.
  lifecycle {
    ignore_changes = [boot_disk[0].initialize_params[0].image]
  }
}

output "server" {
  value = "${google_compute_address.server.address}:8000"
}

output "setup_bucket" {
  value = google_storage_bucket.setup.url
}

output "work_bucket" {
  value = google_storage_bucket.work.url
}
