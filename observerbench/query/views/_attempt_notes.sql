-- The config and the origin of each attempt that has either. Its latest config stands, and its first command.
with configs as (
    select run_id, attempt, arg_max(config, configured_at) as config
    from (
        select run_id, attempt, configured_at, config from _run_configs
        union all
        select run_id, 0, '-infinity', config from _run_starts where config is not null
    )
    group by all
),
commands as (
    select run_id, attempt, arg_min({'command': command, 'revision': code_revision}, described_at) as origin
    from _run_processes where command is not null group by all
),
versions as (
    select run_id, attempt, to_json(map(list(key order by key), list(version order by key))) as packages
    from (
        select run_id, attempt, key, arg_min(value ->> '$', described_at) as version
        from _run_processes, json_each(packages) group by all
    )
    group by all
)
select run_id, attempt, config::json as config, origin.command, origin.revision as code_revision, packages
from configs full join commands using (run_id, attempt) full join versions using (run_id, attempt)
