"""The supervisor: what runs on a cloud's VM or an SSH host, outside the container.

It needs only Python 3.8 and its standard library. `spotfit.remote.boot_script` packs it, together with
`spotfit.remote.protocol`, which is the only other module that it may import.
"""
