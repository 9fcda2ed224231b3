//! Each option of srun and sbatch. `=` marks one that needs a value, and `[=]` one that may have one.

pub const BOTH: &str = "
    -A,--account= --acctg-freq= --autocomplete= --bb= --bbf= -b,--begin= -D,--chdir= --cluster=
    --cluster-constraint= -M,--clusters= --comment= --consolidate-segments -C,--constraint=
    --container= --container-id= --context= --contiguous -S,--core-spec= --cores-per-socket=
    --cpu-freq= --cpus-per-gpu= -c,--cpus-per-task= --deadline= --delay-boot= -d,--dependency=
    -m,--distribution= -e,--error= -x,--exclude= --exclusive[=] --export= --extra=
    -B,--extra-node-info= --gid= --gpu-bind= --gpu-freq= -G,--gpus= --gpus-per-node=
    --gpus-per-socket= --gpus-per-task= --gres= --gres-flags= -h,--help --hint= -H,--hold
    -i,--input= -J,--job-name= -L,--licenses= --mail-type= --mail-user= --mcs-label= --mem=
    --mem-bind= --mem-per-cpu= --mem-per-gpu= --mem-update= --mincpus= --network= --nice[=]
    -k,--no-kill[=] -F,--nodefile= -w,--nodelist= -N,--nodes= -n,--ntasks= --ntasks-per-core=
    --ntasks-per-gpu= --ntasks-per-node= --ntasks-per-socket= --ntasks-per-tres= --oom-kill-step[=]
    --open-mode= -o,--output= -O,--overcommit -s,--oversubscribe --parsable -p,--partition= --power=
    --prefer= --priority= --profile= --propagate[=] -q,--qos= -Q,--quiet --reboot --reservation=
    --resources= --resv-ports[=] --runtime= --segment= --signal= --sockets-per-node= --spread-job
    --spread-segments --stepmgr --switches= --tasks-per-node= --test-only --thread-spec=
    --threads-per-core= -t,--time= --time-min= --tmp= --tres-bind= --tres-per-task= --uid= --usage
    --use-min-nodes -v,--verbose -V,--version --wckey=";

pub const SRUN: &str = "
    --accel-bind= --async --bcast[=] --bcast-exclude= --compress[=] --cpu-bind= --cpu_bind=
    --debugger-test -X,--disable-status --epilog= --exact --external-launcher[=] --het-group=
    --ignore-signals= -I,--immediate[=] --interactive --jobid= -K,--kill-on-bad-exit[=] -l,--label
    --mpi= --msg-timeout= --multi-prog -Z,--no-allocate --overlap[=] --pack-group= -E,--preserve-env
    --prolog= --pty[=] --quit-on-interrupt -r,--relative= --send-libs[=] --slurmd-debug=
    --task-epilog= --task-prolog= -T,--threads= --treewidth= -u,--unbuffered -W,--wait=
    --wait-for-children --whole --x11[=]";

pub const SBATCH: &str = "
    -a,--array= --batch= --export-file= --external --get-user-env[=] --ignore-pbs
    --kill-on-invalid-dep= --no-requeue --requeue[=] -W,--wait --wait-all-nodes= --wrap=";
