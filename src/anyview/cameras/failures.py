"""Why a camera's pose is not trusted."""

from enum import Enum


class Failure(Enum):
    """Code compares the members. Each value is for the user: what is wrong, and what to record instead."""

    TOO_LITTLE_MOTION = "The arm barely moves. Record it moving 20 cm or more, in two directions, in the camera's view."
    OUT_OF_VIEW = "Too little of the arm is in view. Record it with the hand and wrist well inside the picture."
    NO_FIT = "No pose makes the depth agree with the arm. The robot's model, a unit or the intrinsics may be wrong."
    AMBIGUOUS = "More than one pose fits. Record the arm in more varied poses, with the wrist turning."
    LOOSE_TERMS = (
        "The data do not tell the pose from the joints' zeros, the latency and the depth's scale. Record the arm in "
        "more varied poses, with the wrist turning."
    )
    NO_FIT_IN_COLOUR = (
        "No camera makes the robot's model lie on the arm in the pictures. Check that --robot names this arm, and "
        "record it moving 20 cm or more, in two directions, with the hand and wrist in view."
    )
    IMPRECISE = (
        "The pictures leave the camera's distance open. Record the arm in more varied poses, towards the camera and "
        "away, with more of it in view."
    )
    ODD_LENS = (
        "This pose needs another lens than the camera has elsewhere, and the arm shows too poorly to bear that out. "
        "Record it with the hand and wrist in view."
    )
    ON_THE_WRIST = (
        "The whole picture moves with the arm, so this camera is on the wrist. Colour alone does not calibrate such a"
        " camera; it needs depth or the printed marker."
    )
    CARRIED = "The camera is being moved in these frames."
    NO_HAND_SHAPE = (
        "The hand's shape could not be learned from end-effector poses alone. Give --robot, or record more episodes "
        "in which the hand is in view and turns."
    )
    LOOSE_MOUNT = (
        "The wrist camera's mount is not pinned down. Record it tilting and turning over a scene with objects in it."
    )
    NO_DEPTH = "The depth image is almost empty. Is the lens covered, or the scene too near or too far?"
    NEEDS_MOTION = (
        "With no pose to start from, the arm must be seen in two poses. Allow --calibration-move, or move it."
    )
    NO_MARKER_FIT = "No pose fits. The marker may have slipped, or the joints' units or the intrinsics be wrong."
    STILL_MARKER = "The marker moves too little. Record it turning by 30° about two axes, in many places."
    MOVED_MARKER = "The camera or the marker moved somewhere in these frames."
    NEVER_PARKED = "The base never stands still in this episode. Record the arm moving while the robot is parked."
    UNTRACKED = "Nothing has checked its pose. It is not tracked."
    NOTHING_TO_TRACK = "Nothing has checked its pose. Tracking needs its depth and intrinsics, and the joint positions."
    SEARCHING = "Its pose is being looked for."
    NOT_RECOGNISED = (
        "The arm was not recognised in its picture. Aim it at the arm, with the hand and wrist in view, or allow "
        "--calibration-move. `anyview align` guides it back to its place in training."
    )
    DIAGNOSED = "The data have a fault."
    """One that the estimate's `cause` describes."""
