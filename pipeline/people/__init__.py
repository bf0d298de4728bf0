"""From boxes to tracks, and from tracks to measures of the group. Plain numpy: nothing here is learnt.

Boxes are x1, y1, x2, y2. In entries they are in 0..1; in here both axes are in picture heights, so that distances are
true. What is measured is given in body heights, which a zoom does not change.
"""
