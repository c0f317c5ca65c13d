SELECT mission, max(seq), lower(hex(arg_max(hash, seq))) FROM log GROUP BY mission
