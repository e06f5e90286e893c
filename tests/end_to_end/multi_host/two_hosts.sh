#!/bin/sh
# two_hosts.sh COMMAND...: runs it on `first`, one of two hosts that only a veth pair joins, and
# leaves in ./link_bytes what the first sent and received. Open MPI starts its daemon on `second`
# through this script, in place of ssh. All lives in namespaces that end with the command.
set -eu
PATH=$PATH:/usr/sbin:/sbin

case $1 in
--as-ssh)
  shift 2
  # As ssh does, it leaves the caller's environment and working folder behind.
  exec nsenter --target "$SECOND_HOST" --net --uts \
    env -i -C / PATH="$PATH" HOME="$HOME" sh -c "$*"
  ;;
--inside) shift ;;
*) exec unshare --map-root-user --net --uts --pid --mount-proc --kill-child "$0" --inside "$@" ;;
esac

# `hostname` names a host only once its namespaces exist.
mkfifo named
unshare --net --uts sh -c 'hostname second; echo > named; exec sleep infinity' &
export SECOND_HOST=$!
read -r _ < named
rm named
hostname first

ip link add link0 type veth peer name link0 netns "$SECOND_HOST"
connect='ip link set lo up && ip address add $0/30 dev link0 && ip link set link0 up'
sh -c "$connect" 10.77.0.1
nsenter --target "$SECOND_HOST" --net sh -c "$connect" 10.77.0.2

# The agent's path may have no spaces.
ln -sf "$0" as_ssh
export OMPI_MCA_plm_rsh_agent="$PWD/as_ssh --as-ssh" PRTE_MCA_plm_ssh_agent="$PWD/as_ssh --as-ssh"
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_orte_tmpdir_base="$PWD" OMPI_MCA_btl_vader_backing_directory="$PWD"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMP_NUM_THREADS=1
printf '10.77.0.1 slots=2\n10.77.0.2 slots=2\n' > hosts

status=0
"$@" || status=$?
awk '$1 == "link0:" { print $10, $2 }' /proc/net/dev > link_bytes
exit $status
