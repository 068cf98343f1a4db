variable "account" {
  description = "The project's id."
  type        = string
}

variable "tags" {
  description = "Put on everything that takes tags."
  type        = map(string)
}

variable "name" {
  description = "Names the bucket, which must be unique in the whole cloud."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9]{4,21}$", var.name))
    error_message = "Use 5 to 22 lower-case letters and digits."
  }
}

variable "region" {
  description = "Where the bucket and the registry are."
  type        = string
}

variable "reads" {
  description = "The user's own buckets that VMs may read."
  type        = set(string)
  default     = []
}

variable "writes" {
  description = "The user's own buckets that VMs may write to."
  type        = set(string)
  default     = []
}
