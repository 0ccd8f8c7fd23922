select
    episode_id,
    step,
    objects[i + 1] as object,
    true as present,
    boxes[4 * i + 1] as x,
    boxes[4 * i + 2] as y,
    boxes[4 * i + 3] as width,
    boxes[4 * i + 4] as height,
    velocities[2 * i + 1] as vx,
    velocities[2 * i + 2] as vy,
    extractor
from (select *, unnest(range(len(objects))) as i from _found_objects)
