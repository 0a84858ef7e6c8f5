"""The operations on one block that take all the time, defined in Array API code.

These definitions alone run the whole library. Points and centres come in the block's float type
and as the user would see them: a primitive embeds them for the metric itself.
"""
