# packaging/build defines hqt_version, slurm, and staged: the folder that holds the files.
%global debug_package %{nil}
%global _build_id_links none

Name: hqt
Version: %{hqt_version}
Release: 1%{?dist}
Summary: Run very many small commands in one Slurm allocation
License: MIT OR Apache-2.0
Requires: bash

%description
hqt packs the tasks of a file onto the nodes of an allocation or onto one
machine, binds each to CPUs, memory and GPUs that belong together, and keeps
their output within the quota.

%package -n hq-tasks-slurm%{slurm}
Summary: The --hq-tasks option for srun and sbatch of Slurm %{slurm}
Requires: hqt = %{version}-%{release}
Provides: hq-tasks-plugin
Conflicts: hq-tasks-plugin

%description -n hq-tasks-slurm%{slurm}
Slurm loads only a SPANK plugin that was built for its own release. This one
stays switched off until /usr/share/hq-tasks/plugstack.conf is linked into
/etc/slurm/plugstack.conf.d.

%install
cp -a %{staged}/hqt/usr %{staged}/plugin/usr %{buildroot}

%files
/usr/bin/hqt
/usr/share/bash-completion/completions/hqt.bash
/usr/share/fish/vendor_completions.d/hqt.fish
/usr/share/zsh/site-functions/_hqt
%doc /usr/share/doc/hqt
%doc /usr/share/man/man1/hqt*

%files -n hq-tasks-slurm%{slurm}
/usr/lib/hq-tasks
/usr/share/hq-tasks
