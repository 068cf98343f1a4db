"""A launch as the variables of its run stack, for a real start or a dry run."""

from spotfit.backends.cloud.account import Base
from spotfit.backends.cloud.provider import Provider, Rental, utc_text
from spotfit.backends.rental_records import Place, Proposal
from spotfit.remote.boot_script import boot_script, vm_config
from spotfit.remote.launch_records import Launch

VM_HOME = "/var/lib/spotfit"


def describe_launch(
    provider: Provider,
    base: Base,
    proposal: Proposal,
    place: Place,
    number: int,
    image: str,
    entry: tuple[str, list[str]],
) -> Launch:
    """A new launch of the proposal. `entry` is the SSH key, and the address ranges that may use it."""
    recipe, machine, launch = proposal.recipe, proposal.machine, proposal.new_launch(place, number)
    assert launch.deadline
    public_key, ssh_from = entry
    launch.secret = provider.secret_name(launch.label)
    own = provider.vm_settings(launch, base.home, base.outputs)
    config = vm_config(provider.name, launch, recipe, image, own)
    _, config.deadline_cause = proposal.hours_at(place.price)
    launch.variables = {
        "account": provider.account,
        "name": launch.label,
        "region": place.region,
        "instance": machine.name,
        "spot": recipe.compute.spot,
        "deadline": utc_text(launch.deadline),
        "ssh_from": ssh_from,
        "disk_gb": provider.disk_gb(machine),
        "vm_image": recipe.compute.vm_image,
        "tags": {"spotfit": "run", "spotfit-launch": launch.label},
        "boot_script": boot_script(config, VM_HOME, public_key),
        **provider.run_variables(Rental(launch, machine, place.zones, recipe.compute.spot, public_key), base.outputs),
    }
    return launch
