select episode_id, step, name, number, numbers, text from _extras
