select
    episode_id,
    step,
    item.id as object,
    item.present as present,
    item.bbox[1] as x,
    item.bbox[2] as y,
    item.bbox[3] as width,
    item.bbox[4] as height,
    item.velocity[1] as vx,
    item.velocity[2] as vy,
    extractor
from (
    select episode_id, step, observation.extractor_version as extractor, unnest(observation.objects) as item
    from _atari_steps
)
