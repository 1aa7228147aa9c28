"""The same processors as the compact policy's. Actions pass unnormalised, since the policy turns them into poses."""

from anyview.policies.compact.processor_compact import make_anyview_compact_pre_post_processors

make_anyview_flowmatch_pre_post_processors = make_anyview_compact_pre_post_processors
