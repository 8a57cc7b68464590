"""The names of sbatch's options, as a profile may give them."""

import re

RESERVED = (
    *("job-name", "array", "dependency", "kill-on-invalid-dep", "output", "error", "open-mode", "nodes", "ntasks"),
    *("ntasks-per-node", "wrap", "wait", "test-only", "quiet", "clusters"),
)
"""Options on which finding the jobs, their order and their logs depends."""
_OTHERS = """
    account acctg-freq batch bb bbf begin chdir cluster-constraint comment consolidate-segments constraint container
    container-id contiguous core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot
    distribution exclude exclusive export export-file extra extra-node-info get-user-env gid gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint hold ignore-pbs input licenses mail-type
    mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nice no-kill no-requeue nodefile nodelist
    ntasks-per-core ntasks-per-gpu ntasks-per-socket oom-kill-step overcommit oversubscribe parsable partition power
    prefer priority profile propagate qos reboot requeue reservation resv-ports segment signal sockets-per-node
    spread-job spread-segments stepmgr switches thread-spec threads-per-core time time-min tmp tres-bind tres-per-task
    uid use-min-nodes verbose wait-all-nodes wckey
"""
_SLURMS_OWN = {*RESERVED, *_OTHERS.split()}


def long_name(typed: str) -> str:
    """The option's name without its dashes. Slurm's own may have `_` or capitals; a plug-in's stay as typed."""
    name = typed.removeprefix("--")
    if not re.fullmatch(r"[A-Za-z][\w.-]+", name, re.ASCII):
        raise ValueError("it must be the long name of an sbatch option")
    usual = name.replace("_", "-").lower()
    return usual if usual in _SLURMS_OWN else name


def concerns_gpus(name: str, value: object) -> bool:
    if name.startswith("tres-"):
        return "gres" in str(value)
    return bool(re.search("gpu|gres", name, re.IGNORECASE))
