output "identity" {
  description = "The VMs' instance profile."
  value       = aws_iam_instance_profile.vm.name
}

output "networks" {
  description = "By region: the VPC, and a subnet for each zone."
  value = {
    for region, vpc in aws_vpc.this : region => {
      id      = vpc.id
      subnets = { for zone, subnet in aws_subnet.this : zone => subnet.id if local.zones[zone].region == region }
    }
  }
}
