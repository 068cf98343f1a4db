output "group" {
  description = "The Auto Scaling group's name."
  value       = aws_autoscaling_group.this.name
}
